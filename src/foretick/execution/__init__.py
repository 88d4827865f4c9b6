"""Jobs, the scheduler, and the local and Ray engines that run them."""
