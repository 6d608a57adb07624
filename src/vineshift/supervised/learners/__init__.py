"""What is fitted to the labelled rows of one table. `ensemble.LEARNERS` lists them."""
