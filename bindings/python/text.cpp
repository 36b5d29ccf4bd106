// Normalising and tokenising, for training and for the inputs of ONNX graphs.
#include <nanobind/stl/string_view.h>

#include "models/ranker/model.h"
#include "models/segmenter/model.h"
#include "models/seq2seq/side.h"
#include "models/tagger/tokenizer.h"
#include "text/normalisation.h"
#include "values.h"

namespace seqsmith::bindings {
namespace {

using Ids = Vector<const std::int32_t>;
using Texts = std::vector<Text>;

template <std::string (*change)(std::string_view)>
nb::object changed(const nb::str& text) {
  const std::string before = text_of(text), after = change(before);
  return before == after ? nb::borrow(text) : to_str(after);
}

// A character that white space parts from the one before gets a leading space.
nb::list written(std::span<const Token> tokens) {
  nb::list list;
  for (const Token& token : tokens)
    list.append(to_str(token.is_spaced ? sentence(" ", token.text) : token.text));
  return list;
}

// The tokens, where each starts in characters, and the lengths of their sentences.
nb::tuple placed(std::string_view text, std::span<const Token> tokens) {
  OffsetCounter offset(text, Offsets::characters);
  std::vector<std::size_t> starts;
  for (const Token& token : tokens) starts.push_back(offset(token.text.data()));
  return nb::make_tuple(written(tokens), starts, sentence_lengths(tokens));
}

template <void (*split)(std::string_view, std::vector<Token>&)>
nb::list tokens_in(const Text& text) {
  std::vector<Token> tokens;
  split(text, tokens);
  return written(tokens);
}

Tokens tokens_of(const std::vector<Texts>& texts, bool by_word) {
  Tokens tokens;
  for (const Texts& text : texts) {
    for (const Text& token : text) tokens.all.push_back(by_word ? Token{token} : as_character(token));
    tokens.end_text();
  }
  return tokens;
}

Unit unit_named(std::string_view name) {
  Fields stored(Json::Object{{"unit", name}}, Fault::setting);
  return unit_in(stored);
}

// The ids of all texts end to end, and each text's length in symbols.
template <class Encoder>
nb::tuple encode_many(const Encoder& encoder, const Texts& texts) {
  Symbols ids;
  std::vector<std::int64_t> lengths;
  for (const Text& text : texts) {
    const std::size_t before = ids.size();
    encoder.encode(text, ids);
    lengths.push_back(std::int64_t(ids.size() - before));
  }
  return nb::make_tuple(to_array(std::move(ids)), to_array(std::move(lengths)));
}

template <class Encoder>
nb::list unseen_in(const Encoder& encoder, const Text& text) {
  Symbols ids;
  Unseen unseen;
  encoder.encode(text, ids, &unseen);
  return to_strs(unseen.symbols());
}

nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }

std::vector<Tag> tags_of(const Texts& names) { return std::vector<Tag>(names.begin(), names.end()); }

void bind_symbols(nb::module_& module) {
  module.def("split_pieces", [](std::string_view unit, const Text& text) {
    return to_strs(split_pieces(unit_named(unit), text));
  });
  nb::class_<Vocabulary>(module, "Vocabulary")
      .def(
          "__init__", [](Vocabulary* place, nb::handle stored) { new (place) Vocabulary(to_json(stored)); },
          nb::arg("stored").none())
      .def("symbols", [](const Vocabulary& own) { return to_strs(own.symbols()); })
      .def("spellings",
           [](const Vocabulary& own) {
             nb::list list;
             for (const std::string& spelling : own.spellings()) list.append(to_bytes(spelling));
             return list;
           })
      .def("encode", encode_many<Vocabulary>)
      .def("unseen", unseen_in<Vocabulary>)
      .def("spell", [](const Vocabulary& own, const Ids& ids) {
        return to_bytes(own.spell(indexes(vector(ids, "ids"), "ids", own.size())));
      });

  module.def("prepare_side", [](const Text& line, std::string_view unit, bool decomposes) {
    return to_str(Side::prepared(line, unit_named(unit), decomposes));
  });
  nb::class_<Side>(module, "Side")
      .def("__init__", [](Side* place, nb::handle stored) { new (place) Side(to_json(stored)); })
      .def("encode", encode_many<Side>)
      .def("pieces", [](const Side& own, const Text& line) { return to_strs(own.pieces(line)); })
      .def("decode", [](const Side& own, const Symbols& ids) {
        return to_str(own.decode(indexes(std::span(ids), "ids", own.vocabulary.size())));
      });
}

void bind_features(nb::module_& module) {
  nb::class_<TextTokenizer>(module, "TextTokenizer")
      .def("__init__",
           [](TextTokenizer* place, bool by_word, nb::handle stop_words) {
             new (place) TextTokenizer(by_word, to_json(stop_words).items());
           })
      .def("__call__", [](const TextTokenizer& own, const Text& text) {
        Tokens tokens;
        own.add(text, tokens);
        return written(tokens.all);
      });
  nb::class_<Features>(module, "Features")
      .def("__init__", [](Features* place,
                          const nb::dict& stored) { new (place) Features({to_json(stored), Fault::model}); })
      .def("names_of",
           [](const Features& own, const Text& token) {
             return to_strs(own.names_of(own.by_word() ? Token{token} : as_character(token)));
           })
      .def("encode", [](const Features& own, const std::vector<Texts>& texts) {
        Tokens tokens = tokens_of(texts, own.by_word());
        return nb::make_tuple(to_array(own.encode(tokens), {tokens.all.size(), std::size_t(own.columns())}),
                              to_array(tokens.lengths));
      });
  nb::class_<WordTokenizer>(module, "WordTokenizer")
      .def(
          "__init__",
          [](WordTokenizer* place, nb::handle stored, const Features& features) {
            new (place) WordTokenizer(to_json(stored), features);
          },
          nb::arg("stored").none(), nb::arg("features"), nb::keep_alive<1, 3>())
      .def("__call__", [](const WordTokenizer& own, const Text& text) {
        std::vector<Token> tokens;
        own.split(text, tokens);
        return placed(text, tokens);
      });
  module.def("placed_characters", [](const Text& text) {
    std::vector<Token> tokens;
    split_characters(text, tokens);
    return placed(text, tokens);
  });
  module.def("neighbour_class", [](const Text& word, bool is_before) {
    require(!word.empty(), "word", "is empty");
    return to_str(std::string(1, neighbour_class(word, is_before)));
  });
  module.attr("USUAL_JOINS") = to_strs(usual_joins);
  module.def("is_link", [](const Text& text) { return is_link(text); });
  module.def("is_word", [](const Text& token) { return !token.empty() && is_word(token); });
  module.def("keys_of", [](const std::vector<Texts>& texts) {
    std::vector<std::int64_t> keys;
    for (const Token& token : tokens_of(texts, false).all) keys.push_back(key_of(token));
    return to_array(std::move(keys));
  });
  nb::class_<Boundaries>(module, "Boundaries")
      .def("__init__",
           [](Boundaries* place, nb::handle words) { new (place) Boundaries(to_json(words).items()); })
      .def(
          "constrain",
          [](const Boundaries& own, Texts text, const Grid<float>& scores) {
            const std::vector<Texts> texts{std::move(text)};
            own.constrain(tokens_of(texts, false).all, matrix(scores, "scores", std::ssize(texts[0]), 4));
          },
          nb::arg("tokens"), "scores"_array);

  module.def("chunks", [](const Texts& names, const Form& form) {
    Json::Array found;
    for (const auto& [label, start, end] : chunks(tags_of(names)))
      found.push_back(Json::Object{{"label", label}, {"start", start}, {"end", end}});
    return to_python(found, &form);
  });
  module.def(
      "forbid_transitions",
      [](std::string_view scheme, const Texts& names, const Grid<float>& transitions) {
        Fields stored(Json::Object{{"scheme", scheme}}, Fault::model);
        forbid_transitions(scheme_in(stored), tags_of(names),
                           matrix(transitions, "transitions", std::ssize(names) + 1, std::ssize(names) + 1));
      },
      nb::arg("scheme"), nb::arg("tags"), "transitions"_array);
}

}  // namespace

void bind_text(nb::module_& module) {
  module.def("to_nfc", changed<to_nfc>);
  module.def("to_nfd", changed<to_nfd>);
  module.def("folded", changed<folded>);
  module.def("normalise", changed<normalise>);
  module.def("one_line", changed<one_line>);
  module.def("raw_bytes", [](const Text& text) { return to_bytes(raw_bytes(text)); });
  module.def("clusters", tokens_in<split_clusters>);
  module.def("characters", tokens_in<split_characters>);
  module.def("count_unspaced", [](const Text& text) {
    Index count = 0;
    for (const Character character : Characters{text})
      count += properties(character.code).is(Trait::unspaced);
    return count;
  });
  bind_symbols(module);
  bind_features(module);
}

}  // namespace seqsmith::bindings
