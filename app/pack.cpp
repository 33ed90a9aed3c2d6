#include "codistill/data/pack.hpp"

#include "codistill/core/console.hpp"
#include "codistill/storage/hdf5_handle.hpp"
#include "codistill/train/options/options.hpp"
#include "codistill/train/options/resolve.hpp"
#include "command.hpp"

namespace codistill::app {
namespace {

CommandResult run_pack(const Settings& settings) {
  TrainOptions as_in_train;
  apply_settings(settings, "", as_in_train);
  TableSource source{value_of(settings, "INPUT"), Part::training, as_in_train.features, as_in_train.labels,
                     as_in_train.ignore};
  source.task = as_in_train.task;
  hdf5::initialize();
  return pack_data_set(source, required_value(settings, "output"), Console(true));
}

}  // namespace

Command pack_command() {
  return {"pack",
          "Turn a data set into the HDF5 file that trains fastest",
          {{"INPUT", Parameter::positional, "", "Anything that train takes as --data"},
           {"output", Parameter::value, "FILE", "The HDF5 file to write"},
           {"features", Parameter::value, "NAME", "The array of the inputs, if its name is unusual"},
           {"labels", Parameter::value, "NAME", "The array, column or .npy file of the labels"},
           {"ignore", Parameter::repeatable, "COLUMNS", "Columns to leave out, separated by commas"},
           {"task", Parameter::value, "auto|classify|regress", "Settles labels that mix numbers and text",
            "auto"},
           json_flag()},
          [](const Settings& settings) {
            return run_on_first_rank(settings, [&] { return run_pack(settings); });
          }};
}

}  // namespace codistill::app
