"""Import Keras models: saved files through h5py, and live models through Keras itself."""
