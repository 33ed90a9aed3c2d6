"""A name node and a data node in memory, after Hadoop's "WebHDFS REST API" page.

It is for what hdfs_cluster.py cannot show: faults, TLS, tokens, gateways and the ways of newer Hadoops.
"""

import json
import posixpath
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit

from servers import DIRECT, LOOPBACK, Server

PAGE = 2  # dfs.ls.limit
METHODS = {"CREATE": "PUT", "MKDIRS": "PUT", "RENAME": "PUT", "DELETE": "DELETE"}


def reply(document, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(document).encode()


def refusal(status, exception, message):
    return reply({"RemoteException": {"exception": exception, "message": message}}, status)


class WebHdfs(Server):
    """With `basic` it is a gateway that neither pages nor takes `renameoptions`, which the page leaves out."""

    def __init__(self, certificate=None, token=None, basic=False):
        super().__init__()
        self.deleted = set()
        self.name_node_decodes = self.data_node_decodes = unquote
        self.token, self.basic, self.users = token, basic, set()
        self.files, self.times, self.lock = {"/": None}, {}, threading.Lock()  # A folder's content is None.
        self.port, self.data_port = self.listen(certificate), self.listen(certificate)
        self.data_node = f"{'https' if certificate else 'http'}://{LOOPBACK}:{self.data_port}"
        self.url = f"{'s' if certificate else ''}webhdfs://{LOOPBACK}:{self.port}"
        self.env = {**DIRECT, "WEBHDFS_DELEGATION_TOKEN": token or "", "HADOOP_USER_NAME": "tester"}

    def names(self, folder):
        return sorted(
            posixpath.basename(path) for path in [*self.files] if path != "/" and posixpath.dirname(path) == folder
        )

    def put(self, path, content):
        if posixpath.dirname(path) not in self.files:
            self.put(posixpath.dirname(path), None)
        self.files[path], self.times[path] = content, int(time.time() * 1000)

    def status(self, path, suffix=""):
        content = self.files[path]
        kind = "DIRECTORY" if content is None else "FILE"
        return {
            "pathSuffix": suffix,
            "type": kind,
            "length": len(content or b""),
            "modificationTime": self.times.get(path, 0),
        }

    def answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        is_name_node = request.server.server_address[1] == self.port
        decode = self.name_node_decodes if is_name_node else self.data_node_decodes
        path, operation = decode(url.path).removeprefix("/webhdfs/v1"), query["op"]
        self.users.add(query.get("user.name"))
        if self.token and query.get("delegation") != self.token:
            return refusal(
                401, "SecurityException", f"Failed to obtain user group information: {query.get('delegation')}"
            )
        if request.command != METHODS.get(operation, "GET") or (self.basic and operation == "LISTSTATUS_BATCH"):
            return refusal(400, "IllegalArgumentException", 'Invalid value for webhdfs parameter "op"')
        with self.lock:
            if request.command == "GET" and path not in self.files:
                return refusal(404, "FileNotFoundException", f"File does not exist: {path}")
            if operation in ("OPEN", "CREATE") and is_name_node:
                assert not request.body
                return 307, {"Location": self.data_node + request.path}, b""
            return getattr(self, f"op_{operation.lower()}")(path, query, request)

    def op_getfilestatus(self, path, *_):
        return reply({"FileStatus": self.status(path)})

    def listing(self, path, after=""):
        if self.files[path] is not None:
            return [self.status(path)]
        return [self.status(posixpath.join(path, name), name) for name in self.names(path) if name > after]

    def op_liststatus(self, path, *_):
        return reply({"FileStatuses": {"FileStatus": self.listing(path)}})

    def op_liststatus_batch(self, path, query, _):
        rest = self.listing(path, query.get("startAfter", ""))
        page = {"FileStatuses": {"FileStatus": rest[:PAGE]}}
        return reply({"DirectoryListing": {"partialListing": page, "remainingEntries": len(rest[PAGE:])}})

    def op_open(self, path, query, _):
        content = self.files[path][int(query.get("offset", 0)) :]
        return 200, {"Content-Type": "application/octet-stream"}, content[: int(query.get("length", len(content)))]

    def op_create(self, path, query, request):
        if path in self.files and query.get("overwrite") != "true":
            return refusal(403, "FileAlreadyExistsException", f"{path} already exists")
        # As in HDFS, what arrived of a broken upload is a file from the start, so a DELETE cannot come too early.
        if request.is_whole or path not in self.deleted:
            self.put(path, request.body)
        return 201, {"Location": self.url + request.path}, b""

    def op_mkdirs(self, path, *_):
        if self.files.get(path) is not None:
            return refusal(403, "FileAlreadyExistsException", f"Path is not a directory: {path}")
        self.put(path, None)
        return reply({"boolean": True})

    def op_rename(self, path, query, _):
        target = query["destination"]
        replaces = query.get("renameoptions") == "OVERWRITE" and not self.basic
        if not replaces and self.files.get(target, b"") is None:
            target = posixpath.join(target, posixpath.basename(path))
        if path not in self.files or posixpath.dirname(target) not in self.files:
            return refusal(404, "FileNotFoundException", "rename failed") if replaces else reply({"boolean": False})
        if target in self.files and not replaces:
            return reply({"boolean": False})
        for old in [old for old in self.files if f"{old}/".startswith(f"{path}/")]:
            new = target + old.removeprefix(path)
            self.files[new], self.times[new] = self.files.pop(old), self.times[old]
        return (200, {}, b"") if replaces else reply({"boolean": True})

    def op_delete(self, path, *_):
        self.deleted.add(path)
        if self.names(path):
            return refusal(403, "PathIsNotEmptyDirectoryException", f"{path} is non empty")
        return reply({"boolean": self.files.pop(path, False) is not False})
