"""PCA and IncrementalPCA. The estimators here check arguments, and call the folders below."""
