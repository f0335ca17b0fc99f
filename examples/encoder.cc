// Sentence similarity with all-MiniLM-L6-v2. The Encoder works on token ids, so these sentences
// come already tokenised.
#include <atb/atb.h>

#include <iostream>
#include <numeric>
#include <span>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: example_encoder FOLDER\n"
                 "`hf download sentence-transformers/all-MiniLM-L6-v2` prints the folder.\n";
    return 2;
  }
  const atb::Encoder encoder(argv[1], atb::Context());
  const atb::Tensor embeddings = encoder.embed({
      {.ids = {101, 1037, 4937, 25126, 102}},        // a cat sleeps
      {.ids = {101, 1996, 18401, 2003, 6680, 102}},  // the kitten is asleep
      {.ids = {101, 7597, 3062, 2651, 102}},         // prices fell today
  });

  // This model normalises its embeddings, so a dot product is the cosine.
  const auto width = static_cast<std::size_t>(encoder.info().embedding_size);
  const auto similarity = [&](std::size_t other) {
    const std::span<const float> first = embeddings.values<float>().first(width);
    const std::span<const float> second = embeddings.values<float>().subspan(other * width);
    return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
  };
  std::cout << "'a cat sleeps' and 'the kitten is asleep': " << similarity(1) << '\n'
            << "'a cat sleeps' and 'prices fell today': " << similarity(2) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
