-- One counter of a shared limiter. All times are milliseconds on this server's clock.
-- KEYS: the slots (a sorted set of leases, scored by when each ends), the block.
-- ARGV: "take", lease, longest attempt, then pairs of limit and window, longest window first
--       "end", lease, longest window
--       "give_back", lease
--       "block", length
-- Returns how long to wait before asking again; 0 if the slot is taken or none was asked for.
local slots, block, action = KEYS[1], KEYS[2], ARGV[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function hold(ends, memory)
  redis.call('ZADD', slots, ends, ARGV[2])
  local needed = ends - now + memory
  if redis.call('PTTL', slots) < needed then
    redis.call('PEXPIRE', slots, needed)
  end
end

if action == 'take' then
  -- The lease is already here if this is a repeat.
  redis.call('ZREM', slots, ARGV[2])
  local wait = redis.call('PTTL', block)
  for i = 4, #ARGV, 2 do
    local nth = -tonumber(ARGV[i])
    local ends = redis.call('ZRANGE', slots, nth, nth, 'WITHSCORES')[2]
    if ends then
      -- A running attempt is reckoned to end now; the caller asks again.
      wait = math.max(wait, math.min(tonumber(ends), now + 1) + ARGV[i + 1] - now)
    end
  end
  if wait > 0 then
    return wait
  end
  local memory = tonumber(ARGV[5])
  if memory then
    redis.call('ZREMRANGEBYSCORE', slots, '-inf', now - memory)
    hold(now + ARGV[3], memory)
  end
elseif action == 'end' then
  -- Rounded up. A lease that is not here was granted while this server was out of reach.
  local due = tonumber(redis.call('ZSCORE', slots, ARGV[2])) or math.huge
  hold(math.min(due, now + 1), tonumber(ARGV[3]))
elseif action == 'give_back' then
  redis.call('ZREM', slots, ARGV[2])
elseif action == 'block' and redis.call('PTTL', block) < tonumber(ARGV[2]) then
  redis.call('SET', block, 1, 'PX', ARGV[2])
end
return 0
