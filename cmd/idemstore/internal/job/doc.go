// Package job does what `idemstore run` and `idemstore each` are asked to: it claims keys, runs
// commands under them, and ends each claim as its command ended.
//
// A job is one such request: a [Once] or an [Each]. A command is what a job runs for one key.
// Flags, exit statuses and advice belong to package cli, and the operating system to package process.
package job
