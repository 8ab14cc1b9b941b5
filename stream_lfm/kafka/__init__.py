"""The Kafka adapter.

kafka-python supplies connections, TLS, SASL, codecs and the wire protocol. Its consumer and producer
are not used: they spend microseconds on each record, and neither notices a re-created topic.
"""

import logging

# The library logs every failed attempt of an outage; callers of this package get one error instead.
logging.getLogger("kafka").setLevel(logging.CRITICAL)
