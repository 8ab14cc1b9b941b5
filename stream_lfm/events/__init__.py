"""What an event is, and the rules that files, Kafka and HTTP share for reading one."""
