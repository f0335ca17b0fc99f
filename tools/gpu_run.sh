#!/bin/sh
# Runs atb's device tests and benchmarks from a folder that `./dev gpu pack` made.
#
#   run [--device DEVICE]                        both; the default device is cuda
#   run [--device DEVICE] test [OPTION...]       with GoogleTest's options
#   run [--device DEVICE] bench [OPTION...]      see `run bench --help`
#
# PYTHON names an interpreter other than python3.
set -u
here=$(cd -P "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
device=cuda
if [ "${1:-}" = --device ] && [ $# -ge 2 ]; then
  device=$2
  shift 2
fi

# NVRTC and cuBLASLt: PyTorch's own first, since one process cannot have two of either.
wheels=$("$python" -c 'import glob, site
folders = [site.getusersitepackages(), *site.getsitepackages()]
print("".join(lib + ":" for f in folders for lib in glob.glob(f + "/nvidia/*/lib")))' 2>/dev/null)
toolkit=${CUDA_HOME:-/usr/local/cuda}/lib64
export LD_LIBRARY_PATH="$here/lib:$wheels${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit"
export PYTHONPATH="$here/python${PYTHONPATH:+:$PYTHONPATH}"

tests() {
  # These need no GPU, and run where the folder was built.
  left_out='*StandIn*:*Nvrtc*'
  case $device in cuda*) left_out=$left_out:'*OpenCl*' ;; esac
  ATB_TEST_DEVICES=$device "$here/devices_test" --gtest_brief=1 --gtest_filter="-$left_out" "$@"
}

bench() {
  suffix=$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))') || return
  if [ ! -e "$here/python/atb/_atb$suffix" ]; then
    echo "run: $python needs _atb$suffix, but the folder has $(basename "$here"/python/atb/*.so)." >&2
    echo "Pack again with --python and an interpreter of that version, or set PYTHON." >&2
    return 1
  fi
  "$python" -c 'import importlib.util, sys
lacks = [name for name in ("numpy", "torch", "transformers") if not importlib.util.find_spec(name)]
sys.exit("run: " + sys.executable + " lacks " + ", ".join(lacks) if lacks else 0)' || return
  PYTHONSAFEPATH=1 "$python" -m bench.gpu --device "$device" "$@"
}

case ${1:-both} in
  test) shift && tests "$@" ;;
  bench) shift && bench "$@" ;;
  both)
    tests
    status=$?
    bench && exit $status
    ;;
  *)
    sed -n '2,8s/^# \{0,1\}//p' "$0" >&2
    exit 2
    ;;
esac
