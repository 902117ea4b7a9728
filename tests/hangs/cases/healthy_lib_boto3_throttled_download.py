# boto3 downloads a model's shards from a local S3 endpoint under a bandwidth limit. For each shard the main thread
# waits 20 s for a future, while the transfer's threads mostly sleep and the file grows.
# expect: healthy
# progress: moving
# marks: 1
# needs: boto3
# matrix: only
import os
import pathlib

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, no_proxy="*"
)
import boto3
import boto3.s3.transfer
import botocore.config

import hang
import outside


def start_remote_host():
    pathlib.Path("models").mkdir()
    for n in range(4):
        with open(f"models/shard-{n}", "wb") as shard:
            shard.truncate(20 << 20)
    return outside.serve_files()


anonymous = botocore.config.Config(signature_version=botocore.UNSIGNED, s3={"addressing_style": "path"})
store = boto3.client("s3", endpoint_url=start_remote_host(), region_name="us-east-1", config=anonymous)
limits = boto3.s3.transfer.TransferConfig(multipart_threshold=64 << 20, max_bandwidth=1 << 20)
hang.steady()
for n in range(4):
    store.download_file("models", f"shard-{n}", f"shard-{n}.bin", Config=limits)
