#!lua flags=no-writes
-- Do, without writing, what some hosted and proxied services forbid in scripts: read the server's
-- clock, use the binary libraries, and touch a key of the same hash slot that was not declared.

redis.call('EXISTS', KEYS[1] .. ':undeclared')
return #cmsgpack.pack(struct.pack('<i8', microseconds()), ARGV[#ARGV])
