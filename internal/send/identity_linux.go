package send

import (
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var openShared = os.Open

func identify(file *os.File, _ fs.FileInfo) (id identity, deleted bool, _ error) {
	var stat unix.Statx_t
	err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_NLINK|unix.STATX_BTIME, &stat)
	id.Inode = stat.Ino
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Born = time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
	}
	return id, stat.Nlink == 0, err
}
