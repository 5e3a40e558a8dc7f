package testenv

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// watchdogScript blocks on a pipe that only this process can write to, so the
// kernel wakes it however we die. Renaming pids first closes the race with a
// child that is just starting: it either is listed or fails to list itself.
const watchdogScript = `trap '' HUP INT TERM
read -r _
mv "$1/pids" "$1/doomed"
for file in "$1"/doomed/*; do
	[ -e "$file" ] && kill -s KILL -- "-${file##*/}"
done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }`

// A sandbox is a directory and a set of process groups that end with this
// process. The children lead groups of their own, so neither Ctrl-C nor our
// death would reach them otherwise.
type sandbox struct {
	dir      string
	watchdog *exec.Cmd
	lifeline io.Closer
}

func newSandbox() (*sandbox, error) {
	dir, err := os.MkdirTemp("", "duckwatch-testenv-")
	if err != nil {
		return nil, err
	}
	s := &sandbox{dir: dir, watchdog: exec.Command("/bin/sh", "-c", watchdogScript, "watchdog", dir)}
	s.watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err = os.Mkdir(s.path("pids"), 0o700); err == nil {
		s.lifeline, err = s.watchdog.StdinPipe()
	}
	if err == nil {
		err = s.watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the watchdog: %w", err), os.RemoveAll(dir))
	}
	return s, nil
}

func (s *sandbox) path(elem ...string) string {
	return filepath.Join(s.dir, filepath.Join(elem...))
}

// enlist is the shell command by which a process puts itself on the watchdog's
// list before it becomes the real program.
func (s *sandbox) enlist() string {
	return ": >" + shellQuote(s.path("pids")) + "/$$ || exit 1"
}

// command is exec.Command for a process that the watchdog kills. Call forget
// once it has exited.
func (s *sandbox) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command("/bin/sh", append([]string{"-c", s.enlist() + `; exec "$@"`, "sh", program}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// launcher does the work of command for envtest, which takes only a path. It
// also records the pid, which envtest keeps to itself.
func (s *sandbox) launcher(name, program string) (string, error) {
	path := s.path(name)
	script := fmt.Sprintf("#!/bin/sh\nif [ \"$1\" != --help ]; then %s; echo $$ >%s; fi\nexec %s \"$@\"\n",
		s.enlist(), shellQuote(path+".pid"), shellQuote(program))
	// A fork while the file is open for writing would make running it fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return path, os.WriteFile(path, []byte(script), 0o700)
}

// pid returns the process that a launcher started last.
func (s *sandbox) pid(name string) (int, error) {
	text, err := os.ReadFile(s.path(name + ".pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// forget keeps the watchdog from killing whoever gets the pid next.
func (s *sandbox) forget(pid int) {
	_ = os.Remove(s.path("pids", strconv.Itoa(pid))) // already gone after close
}

func (s *sandbox) close() error {
	return errors.Join(s.lifeline.Close(), s.watchdog.Wait())
}

func shellQuote(s string) string {
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
