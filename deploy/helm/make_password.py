"""Makes the Secret with Redis's password, unless it exists. Its folder has a token for that."""

import http.client
import json
import os
import secrets
import ssl
import sys
from pathlib import Path

namespace, name = sys.argv[1:]
host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
trust = ssl.create_default_context(cafile="ca.crt")
server = http.client.HTTPSConnection(host, int(port), context=trust, timeout=30)
secret = {"metadata": {"name": name}, "stringData": {"password": secrets.token_hex(16)}}
headers = {"Authorization": f"Bearer {Path('token').read_text().strip()}"}
server.request("POST", f"/api/v1/namespaces/{namespace}/secrets", json.dumps(secret), headers)
if (answer := server.getresponse()).status not in (http.client.CREATED, http.client.CONFLICT):
    sys.exit(f"Cannot make the Secret {name}: {answer.reason}. Set redis.existingSecret.")
