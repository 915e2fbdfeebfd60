# The relay at the far end of the uplink.
data: upstream-data
wire: {listen: "127.0.0.1:7471"}
