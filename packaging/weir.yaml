# Every key is in /usr/share/doc/weir/configuration.md. Relative paths start from /var/lib/weir.
# After a change to streams: systemctl reload weir. After any other: systemctl restart weir.

# An address beyond loopback needs WEIR_TOKEN in weir.env, and should have tls.
listen: 127.0.0.1:7470

# A stream that is not named here goes to the table events in /var/lib/weir/weir-data/events.db.
#streams:
#  orders:
#    key: customer.id
#    id: event_id
#    sinks:
#      db: {type: postgres, url: "${PG_URL}", table: orders}
