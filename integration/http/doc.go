// Package integration tests package idemhttp with the routers, clients and proxies that people use,
// over loopback, or in memory where a time limit decides the outcome. It is a module of its own so
// that they are no dependency of the store.
//
// Each test judges by the charges in a gateway's ledger and the answers that a client sees.
package integration
