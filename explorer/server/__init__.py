"""The HTTP server: routes, jobs, caches, authentication and the HTTP API."""
