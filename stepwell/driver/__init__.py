"""From a request to a program: the job that compiles it, the cache, and models compiled when called."""
