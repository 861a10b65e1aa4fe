"""Frees the Hive locks of dead processes, as a Hive installation's housekeeper does. The tests' metastore has none."""

import time
from contextlib import closing

from hive_metastore.ThriftHiveMetastore import Client
from hive_metastore.ttypes import ShowLocksRequest, UnlockRequest
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport

from tests.stack.services.base import HOST

SILENCE = 15


def free_abandoned_locks(port):
    """Returns how many there were."""
    with closing(TBufferedTransport(TSocket(HOST, port))) as transport:
        transport.open()
        client, limit_ms = Client(TBinaryProtocol(transport)), (time.time() - SILENCE) * 1000
        abandoned = [lock for lock in client.show_locks(ShowLocksRequest()).locks if lock.lastheartbeat < limit_ms]
        for lock in abandoned:
            client.unlock(UnlockRequest(lock.lockid))
        return len(abandoned)
