"""The Kafka adapter.

kafka-python supplies connections, TLS, SASL, the wire protocol and group membership. Record batches are
read and written here in bulk, because its consumer and producer spend microseconds on each record.
"""

import logging

# The library logs every failed attempt of an outage; callers of this package get one error instead.
logging.getLogger("kafka").setLevel(logging.CRITICAL)
