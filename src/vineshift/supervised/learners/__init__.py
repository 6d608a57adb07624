"""What is fitted to the labelled rows of one table. `ensemble._learn` fits them all."""
