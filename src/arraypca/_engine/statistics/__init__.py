"""The columns' statistics, and the standardizer that centres and scales rows by them."""
