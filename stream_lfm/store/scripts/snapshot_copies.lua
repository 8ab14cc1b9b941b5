-- Part of the scripts that change users. A running backup reads a shard as of its start, so the first
-- change to anything keeps a copy of what it overwrites.

local function backup_runs(backup)
  local ends = redis.call('HGET', backup, 'ends')
  if ends and tonumber(ends) < microseconds() then
    redis.call('UNLINK', backup)
    return false
  end
  return ends and true
end

local function keep_user(backup, field, base, tail)
  if redis.call('HEXISTS', backup, 'b' .. field) == 0 then
    local parts = redis.call('MGET', base, tail)
    redis.call('HSET', backup, 'b' .. field, parts[1] or '', 't' .. field, parts[2] or '')
  end
end
