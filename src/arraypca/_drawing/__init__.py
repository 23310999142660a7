"""The parts of the plots that are about ink and room, and not about PCA."""
