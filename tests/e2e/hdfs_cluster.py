"""Hadoop's own name node and data node, on loopback."""

import contextlib
import http.client
import json
import subprocess
import time
from urllib.parse import urlencode

from harness import BUILD, missing
from servers import DIRECT, LOOPBACK, free_ports

HADOOP = BUILD / "tools" / "hadoop"
USER = "tester"
JAVA_OPTIONS = [
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "-Djava.net.preferIPv4Stack=true",
    "-Dfile.encoding=UTF-8",
    # A small and quick start matters more than speed.
    *["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"],
]
LOGGING = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""


class Hdfs(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        if not (HADOOP / "jars").is_dir() or not (HADOOP / "java").exists():
            missing(f"Hadoop and Java in {HADOOP}")
        self.folder = folder
        self.port, *others = free_ports(5)
        rpc, blocks, data_web, data_rpc = (f"{LOOPBACK}:{port}" for port in others)
        self.url = f"webhdfs://{LOOPBACK}:{self.port}"
        self.env = {**DIRECT, "HADOOP_USER_NAME": USER, "WEBHDFS_DELEGATION_TOKEN": ""}
        settings = {
            "fs.defaultFS": f"hdfs://{rpc}",
            "hadoop.tmp.dir": folder / "state",
            "ipc.client.connect.retry.interval": 100,
            "ipc.client.connect.max.retries": 1000,
            "dfs.replication": 1,
            "dfs.blocksize": 4 << 20,
            "dfs.namenode.http-address": f"{LOOPBACK}:{self.port}",
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.resource.du.reserved": 0,
            "dfs.namenode.delegation.token.always-use": "true",
            "dfs.datanode.address": blocks,
            "dfs.datanode.http.address": data_web,
            "dfs.datanode.ipc.address": data_rpc,
            "dfs.datanode.hostname": LOOPBACK,
        }
        entries = (
            f"<property><name>{name}</name><value>{value}</value></property>" for name, value in settings.items()
        )
        (folder / "hdfs-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
        (folder / "log4j.properties").write_text(LOGGING)
        for name in ("hdfs", "datanode", "static"):
            (folder / "webapps" / name).mkdir(parents=True)  # The daemons need the folders, but no pages in them.

    def launch(self, program, *arguments):
        command = [HADOOP / "java", *JAVA_OPTIONS, f"-Djava.io.tmpdir={self.folder}", "-cp", f".:{HADOOP}/jars/*"]
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [*command, f"org.apache.hadoop.hdfs.{program}", *arguments],
                cwd=self.folder,
                env={"HADOOP_USER_NAME": USER, "PATH": "/usr/bin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        daemons = [self.launch("server.datanode.DataNode")]
        assert self.launch("server.namenode.NameNode", "-format").wait(120) == 0, self.log
        daemons.append(self.launch("server.namenode.NameNode"))
        deadline = time.monotonic() + 120
        while "Successfully sent block report" not in self.log:
            assert all(daemon.poll() is None for daemon in daemons) and time.monotonic() < deadline, self.log
            time.sleep(0.1)
        return self

    def administer(self, arguments):
        """As `hdfs dfsadmin`."""
        assert self.launch("tools.DFSAdmin", *arguments.split()).wait(120) == 0, self.log

    def ask(self, method, path, operation, **query):
        """The name node's answer. The path is sent as it is."""
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)) as connection:
            connection.request(method, f"/webhdfs/v1{path}?{urlencode({'op': operation, 'user.name': USER, **query})}")
            return json.loads(connection.getresponse().read() or "{}")

    def names(self, folder):
        listing = self.ask("GET", folder, "LISTSTATUS").get("FileStatuses", {})
        return [entry["pathSuffix"] for entry in listing.get("FileStatus", [])]
