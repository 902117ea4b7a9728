# A gRPC model server has answered one call. Its client, which is not in the job, keeps the channel open and calls again
# every 45 s.
# expect: healthy
# progress: idle
# marks: 1
# needs: grpc
# matrix: only
import concurrent.futures
import time

import grpc

import hang
import outside

ADDRESS = "127.0.0.1:50552"


def run_client():
    predict = grpc.insecure_channel(ADDRESS, [("grpc.enable_http_proxy", 0)]).unary_unary("/Model/Predict")
    predict(b"a cat", wait_for_ready=True)
    hang.steady()
    while True:
        time.sleep(45)
        predict(b"a dog")


outside.start(run_client)
server = grpc.server(concurrent.futures.ThreadPoolExecutor(max_workers=4))
methods = {"Predict": grpc.unary_unary_rpc_method_handler(lambda text, _: text.upper())}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Model", methods)])
server.add_insecure_port(ADDRESS)
server.start()
while server.wait_for_termination(timeout=48):
    pass
