#!lua flags=allow-oom
-- Describe a new namespace, or begin the migration of one of format 1. Returns the description.

local args, key = named()
local format = redis.call('HGET', key.description, 'format')
if not format then
  redis.call('HSET', key.description, 'format', args.format, 'id', args.id, 'feedback', args.feedback, 'shards', args.shards)
elseif format == '1' then
  redis.call('HSET', key.description, 'format', args.format, 'id', args.id, 'migrating', 0)
end
return redis.call('HGETALL', key.description)
