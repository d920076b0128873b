-- wrk's script. Its arguments are how many keys it goes round, what sets this run's keys apart, and
-- a cookie.
local head, tail, keys, count = nil, nil, 0, 0

function init(args)
  keys = tonumber(args[1])
  head = "POST " .. wrk.path .. " HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n"
    .. "Cookie: " .. args[3] .. "\r\nIdempotency-Key: "
  tail = "-40d5-43e8-8e03-" .. args[2] .. "978e\r\n\r\n"
end

-- Clients send random UUIDs, which land all over an index. These are as scattered, and never collide.
function request()
  count = (count + 1) % keys
  return head .. bit.tohex(bit.bswap(count)) .. tail
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("\n%d %d %d %d %d %d", summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
