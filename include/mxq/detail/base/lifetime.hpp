// Warns where a view is taken from a temporary owner, since it dangles after the statement.
//
// Using such a view within the statement is valid, and g++ cannot tell the two apart. So its warning stays a warning
// under -Werror, and MXQ_NO_LIFETIME_WARNINGS turns it off. clang follows the view, and warns only if it is kept.
#pragma once

#include "config.hpp"

#if defined(__has_attribute) && !defined(MXQ_NO_LIFETIME_WARNINGS)
#define MXQ_LIFETIME_ATTRIBUTE(name) __has_attribute(name)
#else
#define MXQ_LIFETIME_ATTRIBUTE(name) 0
#endif

namespace mxq::detail::inline MXQ_ABI {

#if MXQ_GNU && MXQ_LIFETIME_ATTRIBUTE(warning)
#define MXQ_WARNING_FUNCTION(name, text) \
  __attribute__((warning(text), noinline)) inline void name() noexcept { __asm__ volatile(""); }
MXQ_WARNING_FUNCTION(borrowed_from_temporary,
                     "mxq: this borrows from a temporary, and dangles if it is kept; give the owner a name")
MXQ_WARNING_FUNCTION(
    viewed_through_temporary,
    "mxq: this view dangles if the matrix under the expression is a temporary; give the expression a name")
#undef MXQ_WARNING_FUNCTION

#pragma GCC diagnostic push
#pragma GCC diagnostic warning "-Wattribute-warning"
MXQ_INLINE void warn_of_temporary_owner() noexcept {
#if !MXQ_LIFETIME_ATTRIBUTE(lifetimebound)
  borrowed_from_temporary();
#endif
}
MXQ_INLINE void warn_of_temporary_expression() noexcept { viewed_through_temporary(); }
#pragma GCC diagnostic pop
#else
inline void warn_of_temporary_owner() noexcept {}
inline void warn_of_temporary_expression() noexcept {}
#endif

}  // namespace mxq::detail::inline MXQ_ABI

#if MXQ_LIFETIME_ATTRIBUTE(lifetimebound)
#define MXQ_LIFETIME_BOUND [[clang::lifetimebound]]
#else
#define MXQ_LIFETIME_BOUND
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration.
#define MXQ_LEND(qualifiers, name, parameters, arguments)                                       \
  [[nodiscard]] MXQ_HOST_MEMBER MXQ_INLINE auto name parameters qualifiers MXQ_LIFETIME_BOUND { \
    ::mxq::detail::warn_of_temporary_owner();                                                   \
    return this->name arguments;                                                                \
  }

/// Gives a member that lends the owner's memory, and is declared for lvalues, its overloads for temporaries.
#define MXQ_LENDS(name, parameters, arguments) \
  MXQ_LEND(&&, name, parameters, arguments)    \
  MXQ_LEND(const&&, name, parameters, arguments)
// NOLINTEND(bugprone-macro-parentheses)
