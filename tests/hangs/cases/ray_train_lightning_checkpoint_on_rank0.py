# Ray Train with Lightning: a callback saves a checkpoint on rank 0 only, and save_checkpoint ends with a barrier.
# Rank 1 is already in ray.train.report, which waits for every worker.
# expect: deadlock
# certainty: inferred
# advice: Only some ranks make that call, because of
# says: global_rank == 0
# never: not been scheduled|ray status
# marks: 2
# torch: 2.1
# needs: ray lightning
# matrix: only
import os
import tempfile

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Use the loopback address, and look for no other.
import hang
import ray
import ray.train
from ray.train.torch import TorchTrainer


def work():
    import lightning.pytorch as L
    import torch
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, prepare_trainer

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(8, 1)

        def training_step(self, batch, step):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    class Report(L.Callback):
        def on_train_epoch_end(self, trainer, module):
            checkpoint, folder = None, tempfile.mkdtemp()
            if trainer.global_rank == 0:
                hang.culprit(0)
                trainer.save_checkpoint(os.path.join(folder, "model.ckpt"))
                checkpoint = ray.train.Checkpoint.from_directory(folder)
            else:
                hang.suspect(1)
            ray.train.report({"epoch": trainer.current_epoch}, checkpoint=checkpoint)

    trainer = L.Trainer(
        accelerator="cpu",
        devices="auto",
        strategy=RayDDPStrategy(),
        plugins=[RayLightningEnvironment()],
        max_epochs=3,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        callbacks=[Report()],
    )
    prepare_trainer(trainer).fit(Model(), torch.utils.data.DataLoader(torch.randn(32, 8), batch_size=4))


ray.init(num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
TorchTrainer(
    work,
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path=tempfile.mkdtemp()),
).fit()
