# A relay that stands in for a device.
listen: 127.0.0.1:7490
data: device-data
streams:
  alarms:
    sinks:
      gateway: {type: weir, url: "weir://127.0.0.1:7480"}
  readings:
    sinks:
      gateway: {type: weir, url: "weir://127.0.0.1:7480"}
