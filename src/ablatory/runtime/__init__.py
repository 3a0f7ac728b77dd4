"""Devices, precision, compilation, CUDA graphs, processes and signals."""
