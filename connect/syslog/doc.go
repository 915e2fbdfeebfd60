// Package syslog takes syslog messages, or plain lines, over TCP.
//
// A [Source] holds a bounded amount, and when that is full it stops reading, which is
// the only pushback that these protocols have. Nothing tells a sender what has arrived,
// so what a Source has read is lost if its process is killed. An orderly stop loses none
// of it: [Source.Close] saves what is uncommitted for the next Source to hand out first.
//
// Syslog may be RFC 5424 or RFC 3164, and each message may be counted or end with a line
// feed (RFC 6587) or a NUL. It becomes a JSON object, less the fields that it lacks:
//
//	{"facility":"auth","severity":"info","time":"2026-01-02T15:04:05.5Z","host":"web1","app":"sshd",
//	 "pid":"77","msgid":"LOGIN","data":{"origin":{"ip":"10.0.0.1"}},"message":"welcome","peer":"10.0.0.1"}
//
// RFC 3164's time has no year or zone, so it is kept as sent, in "local_time". No message is dropped:
//
//   - One that does not parse is all in "message", with "unparsed":true.
//   - One that is not UTF-8 has its bytes in "base64" too.
//   - One over 128 KiB comes in pieces, each with its number from 1 in "part".
package syslog
