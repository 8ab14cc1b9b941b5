#!lua flags=allow-oom
-- Remove the segments that hold no record, with their ids. Returns the keys that now have no segment.
--include snapshot_copies

local args, key = named()
-- A running backup may need an id for the copies that it has kept.
if args.urgent == '0' and backup_runs(key.backup) then return '' end

local gone = {}
for at, field in ipairs(pieces(args.fields, 8)) do
  local base, tail = KEYS[args.named_keys + 2 * at - 1], KEYS[args.named_keys + 2 * at]
  if redis.call('EXISTS', tail) == 0 and redis.call('STRLEN', base) <= tonumber(args.header_size) then
    redis.call('DEL', base)
    redis.call('HDEL', key['names:' .. args.side], field)
    gone[#gone + 1] = field
  end
end
return table.concat(gone)
