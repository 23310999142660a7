"""From a spectrum to a model: rank, signs, noise, projection and likelihood."""
