"""What a step would take on a GPU, from a dry run on a machine that need not have one."""
