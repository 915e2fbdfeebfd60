// Package weir is the vocabulary that the rest of Weir shares.
//
// Events move along one path: a [Source] is pulled, its messages are written
// to a [Sink], and the source is told what is done. A [Buffer] stands between a
// sender and that path: it stores what it is given and is a source to each of
// its readers.
//
// Overload is one signal, [BusyError], at every boundary. A message that can
// never be written is marked with [Reject]. Any other error means that the
// destination is unwell, and the work is tried again.
package weir
