//! The macros of system headers. The preprocessor does not read those, and a condition must not take
//! their macros for undefined names.

/// The name of a macro, and its value.
type Limit = (&'static str, &'static str);

/// The limits that are the same wherever a kernel runs, by the headers that define them.
const LIMITS: [(&[&str], &[Limit]); 2] = [
    (
        &["climits", "limits.h"],
        &[
            ("CHAR_BIT", "8"),
            ("SCHAR_MIN", "(-127 - 1)"),
            ("SCHAR_MAX", "127"),
            ("UCHAR_MAX", "255"),
            ("SHRT_MIN", "(-32767 - 1)"),
            ("SHRT_MAX", "32767"),
            ("USHRT_MAX", "65535"),
            ("INT_MIN", "(-2147483647 - 1)"),
            ("INT_MAX", "2147483647"),
            ("UINT_MAX", "4294967295u"),
            ("LLONG_MIN", "(-9223372036854775807ll - 1)"),
            ("LLONG_MAX", "9223372036854775807ll"),
            ("ULLONG_MAX", "18446744073709551615ull"),
        ],
    ),
    (
        &["cstdint", "stdint.h"],
        &[
            ("INT8_MIN", "(-127 - 1)"),
            ("INT8_MAX", "127"),
            ("UINT8_MAX", "255"),
            ("INT16_MIN", "(-32767 - 1)"),
            ("INT16_MAX", "32767"),
            ("UINT16_MAX", "65535"),
            ("INT32_MIN", "(-2147483647 - 1)"),
            ("INT32_MAX", "2147483647"),
            ("UINT32_MAX", "4294967295u"),
            ("INT64_MIN", "(-9223372036854775807ll - 1)"),
            ("INT64_MAX", "9223372036854775807ll"),
            ("UINT64_MAX", "18446744073709551615ull"),
        ],
    ),
];

/// Other macros of the C library, of C++ compilers and of CUDA. A `*` stands for any ending.
const OTHERS: &str = "CHAR_MIN CHAR_MAX LONG_MIN LONG_MAX ULONG_MAX LONG_BIT WORD_BIT MB_LEN_MAX SIZE_MAX SSIZE_MAX \
    INT_LEAST* UINT_LEAST* INT_FAST* UINT_FAST* INTPTR_M* UINTPTR_MAX INTMAX_M* UINTMAX_MAX PTRDIFF_M* WCHAR_M* \
    INT_WIDTH LONG_WIDTH FLT_* DBL_* LDBL_* DECIMAL_DIG M_PI* M_E M_LN2 M_LN10 M_LOG2E M_LOG10E M_SQRT* INFINITY NAN \
    HUGE_VAL* RAND_MAX EXIT_SUCCESS EXIT_FAILURE EOF BUFSIZ FILENAME_MAX PATH_MAX CLOCKS_PER_SEC BYTE_ORDER \
    LITTLE_ENDIAN BIG_ENDIAN __BYTE_ORDER* __ORDER_* __WORDSIZE __SIZEOF_* __CHAR_BIT__ __INT* __UINT* __LONG_* \
    __SIZE_* __FLT_* __DBL_* __GLIBC* __GNUC_* __STDC* __cpp_* __LINE__ CUDA_VERSION CUDART_VERSION __CUDACC_VER_*";

/// The limits that `header` defines, each with its value.
pub(super) fn limits_in(header: &str) -> &'static [Limit] {
    LIMITS.iter().find(|(headers, _)| headers.contains(&header)).map_or(&[], |(_, limits)| limits)
}

/// Whether a system header or the C++ compiler may define `name`.
pub(super) fn is_system_macro(name: &str) -> bool {
    let matches = |pattern: &str| -> bool {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    LIMITS.iter().flat_map(|(_, limits)| *limits).any(|(limit, _)| *limit == name)
        || OTHERS.split(' ').any(matches)
}
