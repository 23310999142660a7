"""Read the formats that store arrays: .npy and its kin, .npz, HDF5, zarr and AnnData."""
