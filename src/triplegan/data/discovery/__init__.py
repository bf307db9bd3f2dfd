"""Find images, splits and labels in directories, .npz files and benchmarks."""
