#include "base/secrets.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace torchbpf {
namespace {

// In each of these, $ stands for the secret.
void ExpectMasked(std::string (*mask)(absl::string_view), std::initializer_list<const char*> texts) {
  for (const char* text : texts) {
    EXPECT_EQ(mask(absl::StrReplaceAll(text, {{"$", "hunter2"}})), absl::StrReplaceAll(text, {{"$", "***"}}));
  }
}

TEST(Secrets, InCodeAreTheLiteralsOfASecretsName) {
  ExpectMasked(
      MaskSecretsInCode,
      {R"(wandb.login(key="$"))", R"(f(WANDB_KEY="$", project="p"))", R"(f(password=b"$"))", R"(f(accessToken=f'$'))",
       R"(api_key: str = "$" + f())", R"(os.environ.get("DB_PASSWORD", "$"))", R"(env["WANDB_API_KEY"] = "$")",
       R"(get(url, auth=("$", "$"), name="x"))", R"(f({"secret": "$", "a": "b"}))",
       R"(run(["up", "--password", "$", "--to", "x"]))", R"(user, password = "$", "$")", R"(if "$" == token:)",
       R"(f(token=os.environ["HF_TOKEN"] or """$"""))", "login(token = '$", R"(set_password("$"))",
       R"(os.system("upload --api-key $ --to x"))", R"(f("curl -H 'Authorization: token $' example"))",
       "connect()  # password: $", R"(SetToken("$");  // pw=$)"});
}

TEST(Secrets, InTextAreTheValuesOfASecretsName) {
  ExpectMasked(MaskSecrets, {"Command '['up', '--password', '$']' failed", "HF_TOKEN=$ run --secret=$", "password: $",
                             "Authorization: Bearer $", R"({"api_key": "$"})", "the password is $", "bad token $",
                             "Server=db;Pwd=$;Port=1", "curl -u ada:$ example"});
}

TEST(Secrets, InURLsAreTheLoginAndTheValuesOfTheQuery) {
  for (const auto mask : {MaskSecrets, MaskSecretsInCode}) {
    ExpectMasked(mask,
                 {"get('https://ada:$@host/a@b')", "'https://$@host/x.git'", "'s3://b/w.pt?X-Amz-Signature=$&v=$'",
                  "'ada:$@db/runs'", "'redis://:$@cache'", "'ftp://ada:$", "'https://host/#access=$'"});
    EXPECT_EQ(mask("'db://ada:p@s/s@host'").find("p@s"), std::string::npos);
    EXPECT_EQ(mask("'db://ada:pa/ss@host'"), "'db://ada:***@host'");
  }
}

TEST(Secrets, ThatAreRandomNeedNoName) {
  const std::string letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::mt19937 random(1);
  for (const std::string& alphabet :
       {letters, letters + "0123456789", letters + "0123456789+/", letters + "0123456789-_",
        std::string("0123456789abcdef"), letters.substr(0, 26) + "0123456789"}) {
    int shown = 0;
    for (int i = 0; i < 1000; ++i) {
      std::string token(40, ' ');
      for (char& letter : token) letter = alphabet[random() % alphabet.size()];
      const std::string masked = MaskSecretsInCode("connect('" + token + "')");
      shown += static_cast<int>(absl::StrContains(masked, token.substr(0, 20)) ||
                                absl::StrContains(masked, token.substr(20)));
    }
    EXPECT_LE(shown, 5) << alphabet;
  }
}

TEST(Secrets, LeaveALineReadable) {
  for (const char* line : {"token = queue.get()", "for token in tokens:", "tokenizer(text, pad_token='<pad>')",
                           "init_process_group('gloo', 'tcp://node1:29500')", "hf_hub_download_with_retries(x)",
                           "sorted(rows, key=len, name='x')", "f(token=token, max_tokens=100000)", "with lock: pass",
                           "if key.endswith('.bias'):",
                           "load('meta-llama/Meta-Llama-3.1-70B-Instruct', 'Qwen2VLForConditionalGeneration')",
                           "save('runs/a100_8x_bs32_lr3e-4_seed0/model-00001-of-00004.safetensors')", "y = x[1:n]@w"}) {
    EXPECT_EQ(MaskSecretsInCode(line), line);
  }
  for (const char* text : {"the key 'abort' in the store", "KeyError: 'label'", "mutex at 0x00007f3a2c001230",
                           "the connection to [fd00::7]:29500", "tcp://[::1]:80/x", "Thread-1 (produce)"}) {
    EXPECT_EQ(MaskSecrets(text), text);
  }
}

TEST(Secrets, ADigestInAPathKeepsEnoughToFindTheFile) {
  const std::string path = "/cache/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b/model.py";
  EXPECT_EQ(MaskSecrets(path), "/cache/9f86***/model.py");
  EXPECT_EQ(MaskSecretsInCodePath(path), path);
}

}  // namespace
}  // namespace torchbpf
