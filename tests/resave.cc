// Saves snapshots again in the current format, for the benchmark's generator. Each line of its input is a snapshot,
// which goes to FOLDER/HOST.json.
#include <fstream>
#include <iostream>

#include "snapshot/snapshot_file.h"

int main(int count, char** arguments) {
  std::ios::sync_with_stdio(false);
  for (std::string line; count == 2 && std::getline(std::cin, line);) {
    const absl::StatusOr<torchbpf::Snapshot> snapshot = torchbpf::ParseSnapshot(line);
    if (!snapshot.ok()) {
      std::cerr << snapshot.status() << "\n";
      return 1;
    }
    std::ofstream file(std::string(arguments[1]) + "/" + snapshot->host + ".json");
    if (!(file << torchbpf::SerializeSnapshot(*snapshot) << std::flush)) return 1;
  }
  return count == 2 ? 0 : 2;
}
