"""What operators see: logs, Prometheus metrics and health checks."""
