"""What can be proved about a kernel's indices, or worked out about them on the host."""
