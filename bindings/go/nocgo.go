//go:build !cgo

package seqsmith

// Without this, the compiler would report only that Model is undefined.
var _ = seqsmith_needs_CGO_ENABLED_1_and_a_C_compiler
