//! What a mangled C++ symbol name tells.

use cpp_demangle::{DemangleOptions, Symbol};

/// libstdc++'s two incompatible `std::string`s, chosen by `_GLIBCXX_USE_CXX11_ABI`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StringAbi {
    Old,
    Cxx11,
}

const OLD_STRING: &str = "std::string";
const CXX11_STRING: &str =
    "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";
const CXX11_TAG: &str = "[abi:cxx11]";
const TORCH_NAMESPACES: [&str; 6] = ["c10", "c10d", "at", "torch", "caffe2", "gloo"];

/// The name as written in C++; a name that is not mangled comes back unchanged.
pub fn demangle(symbol: &str) -> String {
    demangle_with(symbol, &DemangleOptions::new()).replace(CXX11_STRING, "std::__cxx11::string")
}

/// The qualified name alone, without parameters or ABI tag: what overloads share.
pub fn function_name(symbol: &str) -> String {
    demangle_with(symbol, &DemangleOptions::new().no_params().no_return_type())
        .replace(CXX11_TAG, "")
}

fn demangle_with(symbol: &str, options: &DemangleOptions) -> String {
    Some(symbol)
        // Without this test a C name such as `f` would be read as the type `float`.
        .filter(|symbol| symbol.starts_with("_Z"))
        .and_then(|symbol| Symbol::new(symbol).ok()?.demangle_with_options(options).ok())
        .unwrap_or_else(|| symbol.to_owned())
}

/// Which `std::string` the symbol's signature uses, if any.
pub fn string_abi(symbol: &str) -> Option<StringAbi> {
    let name = demangle(symbol);
    if name.contains("std::__cxx11") || name.contains(CXX11_TAG) {
        Some(StringAbi::Cxx11)
    } else {
        (name.contains(OLD_STRING) || name.contains("std::basic_string<")).then_some(StringAbi::Old)
    }
}

/// Whether the symbol is one of those that torch's libraries export.
pub fn is_torch(symbol: &str) -> bool {
    let name = function_name(symbol);
    let name = ["vtable for ", "typeinfo for ", "typeinfo name for ", "TLS init function for "]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(&name);
    match name.split_once("::") {
        Some(("pybind11", rest)) => rest.contains("at::") || rest.contains("c10::"),
        Some((namespace, _)) => TORCH_NAMESPACES.contains(&namespace),
        None => ["aoti_torch_", "torch_", "THP"].iter().any(|prefix| name.starts_with(prefix)),
    }
}

/// Whether the symbol belongs to CPython's C API.
pub fn is_python(symbol: &str) -> bool {
    symbol.trim_start_matches('_').starts_with("Py")
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD_ERROR: &str = "_ZN3c105ErrorC2ENS_14SourceLocationESs";
    const NEW_ERROR: &str =
        "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
    const CUDA_CHECK: &str = "_ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib";

    #[test]
    fn demangles_cxx_and_leaves_c_alone() {
        assert_eq!(
            demangle(CUDA_CHECK),
            "c10::cuda::c10_cuda_check_implementation(int, char const*, char const*, int, bool)"
        );
        assert_eq!(
            demangle(NEW_ERROR),
            "c10::Error::Error(c10::SourceLocation, std::__cxx11::string)"
        );
        assert_eq!(function_name(OLD_ERROR), function_name(NEW_ERROR));
        for plain in ["f", "ncclCommRegister", "_Znot valid", ""] {
            assert_eq!(demangle(plain), plain);
        }
    }

    #[test]
    fn tells_the_string_abis_apart() {
        assert_eq!(string_abi(OLD_ERROR), Some(StringAbi::Old));
        assert_eq!(string_abi(NEW_ERROR), Some(StringAbi::Cxx11));
        assert_eq!(string_abi("_ZNK3c106Device3strB5cxx11Ev"), Some(StringAbi::Cxx11));
        assert_eq!(string_abi(CUDA_CHECK), None);
        assert_eq!(string_abi("_ZN2at5SsizeEv"), None);
    }

    #[test]
    fn knows_torch_by_namespace() {
        for symbol in
            [CUDA_CHECK, "_ZTVN5torch8autograd4NodeE", "_ZTIN3c105ErrorE", "aoti_torch_abi_version"]
        {
            assert!(is_torch(symbol), "{symbol}");
        }
        for symbol in ["_ZN4flat3runEv", "_Z3runN2at6TensorE", "atoi"] {
            assert!(!is_torch(symbol), "{symbol}");
        }
    }
}
