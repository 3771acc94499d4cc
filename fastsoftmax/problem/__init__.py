"""What a solver minimises: the objective, the scales of its features, and its Hessians."""
