#include "base/secrets.h"

#include <gtest/gtest.h>

namespace torchbpf {
namespace {

TEST(Secrets, AreMasked) {
  EXPECT_EQ(MaskSecrets(R"(os.system("upload --api-key abc123 --to x"))"),
            R"(os.system("upload --api-key *** --to x"))");
  EXPECT_EQ(MaskSecrets("Command '['up', '--password', 'a b']' failed"),
            "Command '['up', '--password', '***']' failed");
  EXPECT_EQ(MaskSecrets("HF_TOKEN=abc run --secret=def"), "HF_TOKEN=*** run --secret=***");
  EXPECT_EQ(MaskSecrets(R"(env["WANDB_API_KEY"] = "abc")"), R"(env["WANDB_API_KEY"] = "***")");
  EXPECT_EQ(MaskSecrets("login(token = 'cut off"), "login(token = '***");
  EXPECT_EQ(MaskSecrets("get('https://ada:p@ss@host/a@b')"), "get('https://ada:***@host/a@b')");
  EXPECT_EQ(MaskSecrets("load('hf_aBcDeFgHiJkLmNoPqRsTuV')"), "load('***')");
}

TEST(Secrets, LeaveCodeAlone) {
  for (const char* line : {"token = queue.get()", "for token in tokens:", "tokenizer(text, pad_token='<pad>')",
                           "init_process_group('gloo', 'tcp://node1:29500')", "hf_hub_download_with_retries(x)"}) {
    EXPECT_EQ(MaskSecrets(line), line);
  }
}

}  // namespace
}  // namespace torchbpf
