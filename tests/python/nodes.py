"""Several nodes of one cluster. To a test that was written for one broker, they look like one."""

from concurrent.futures import ThreadPoolExecutor

from harness import Broker, eventually

STATUS = "/ebbline/v1/cluster"


def name_of(node):
    return f"127.0.0.1:{node.http_port}"


class Cluster(Broker):
    """Clients come to the first node, and HTTP requests to the last."""

    def __init__(self, directory, etcd, prefix, *flags, count=3, wrapper=()):
        self.data_dir, self.wrapper, self.clients, self.nodes = directory, wrapper, [], []
        self.flags = ("--etcd", etcd.url, "--etcd-prefix", prefix, "--object-store", f"s3://data/{prefix}", *flags)
        try:
            with ThreadPoolExecutor() as pool:
                for started in [pool.submit(self.add_node, str(number)) for number in range(count)]:
                    started.result()
            self.use(self.nodes[0], self.nodes[-1])
            self.settle()
        except BaseException:
            self.kill()
            raise

    def add_node(self, name):
        (self.data_dir / name).mkdir(parents=True)
        node = Broker(self.data_dir / name, *self.flags, wrapper=self.wrapper)
        self.nodes.append(node)
        return node

    def use(self, for_clients, for_requests=None):
        self.url, self.port = for_clients.url, for_clients.port
        for_requests = for_requests or for_clients
        self.admin_url, self.http_port = for_requests.admin_url, for_requests.http_port

    def running(self):
        return [node for node in self.nodes if node.process.poll() is None]

    def status(self, node):
        return node.call("GET", STATUS)

    def settle(self):
        """Waits until the running nodes are the members, and each shard is open where it belongs."""

        def is_settled(status):
            is_whole = len(status["nodes"]) == len(self.running()) and status["etcdAnswers"]
            return is_whole and all(each["node"] and each["node"] == each["plannedNode"] for each in status["shards"])

        # With authentication on, only the test knows how to ask.
        if not {"--token-secret-key", "--tls-client-ca", "--config"} & set(self.flags):
            eventually(lambda: all(is_settled(self.status(node)) for node in self.running()), 40)

    def shards(self):
        return {each["name"]: each["shards"] for each in self.call("GET", STATUS)["nodes"]}

    def owner(self, topic):
        url = self.call("GET", f"/lookup/v2/topic/persistent/public/default/{topic}")["brokerUrl"]
        return next(node for node in self.nodes if node.url == url)

    def client_of_all(self, **options):
        """It is given a list of every node."""
        one, self.url = self.url, "pulsar://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)
        try:
            return self.client(**options)
        finally:
            self.url = one

    def start(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.start, [node for node in self.nodes if node not in self.running()]))
        self.settle()

    def kill(self):
        for node in self.nodes:
            node.kill()
            node.drop_clients()

    def stop(self):
        with ThreadPoolExecutor() as pool:
            return max(pool.map(Broker.stop, self.running()))

    @property
    def log(self):
        return "".join(node.log for node in self.nodes)
