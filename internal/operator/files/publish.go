package files

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// ErrMissingPart reports that a committed part exists under neither its hidden nor its published name.
var ErrMissingPart = errors.New("committed output is missing")

// formatPrefix returns the file name prefix of one task's parts.
func formatPrefix(stage string, partition int32) string {
	return fmt.Sprintf("part-%s-%04d-", stage, partition)
}

// listParts returns the names of the hidden and of the published parts in directory that start with prefix.
func listParts(directory, prefix string) (hidden, published []string, err error) {
	entries, err := os.ReadDir(directory)
	pattern := regexp.MustCompile(`^\.?` + regexp.QuoteMeta(prefix) + `\d+\.`)
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case !pattern.MatchString(name):
		case name[0] == '.':
			hidden = append(hidden, name)
		default:
			published = append(published, name)
		}
	}
	return hidden, published, err
}

func renameParts(directory string, parts []part) error {
	for _, p := range parts {
		// A missing part has already been renamed.
		err := os.Rename(filepath.Join(directory, p.HiddenName), filepath.Join(directory, p.Name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// FindUnpublishedPart returns the name of a hidden part that an operator's checkpoint lists. It returns "" if the
// checkpoint lists none, or is not a sink's.
func FindUnpublishedPart(checkpoint []byte) string {
	var decoded sinkCheckpoint
	if err := json.Unmarshal(checkpoint, &decoded); err != nil {
		return ""
	}
	switch {
	case decoded.Current != nil:
		return decoded.Current.HiddenName
	case len(decoded.Finished) > 0:
		return decoded.Finished[0].HiddenName
	}
	return ""
}

// IsSinkCheckpoint reports whether saved, an operator's bytes in a checkpoint, is those of a file sink.
func IsSinkCheckpoint(saved []byte) bool {
	return json.Unmarshal(saved, new(sinkCheckpoint)) == nil
}

// HasUnpublishedPart reports whether directory contains a hidden part that checkpoint lists.
func HasUnpublishedPart(directory string, checkpoint []byte) bool {
	name := FindUnpublishedPart(checkpoint)
	if name == "" {
		return false
	}
	_, err := os.Stat(filepath.Join(directory, name))
	return err == nil
}

// PublishRemoved publishes the committed output of one task of a removed sink, given the sink's last checkpoint or nil,
// and deletes its other hidden parts. It can be repeated after a crash.
func PublishRemoved(directory, stage string, partition int32, checkpoint []byte) error {
	var decoded sinkCheckpoint
	if checkpoint != nil {
		if err := json.Unmarshal(checkpoint, &decoded); err != nil {
			return fmt.Errorf("the sink's checkpoint is corrupt: %w", err)
		}
	}
	if _, err := os.Stat(directory); errors.Is(err, fs.ErrNotExist) {
		if name := FindUnpublishedPart(checkpoint); name != "" {
			return fmt.Errorf("%w: %s", ErrMissingPart, filepath.Join(directory, name))
		}
		return nil
	}
	if err := renameParts(directory, decoded.Finished); err != nil {
		return err
	}
	if decoded.Current != nil {
		if err := publishOpenPart(directory, *decoded.Current); err != nil {
			return err
		}
	}
	syncDirectory(directory)
	hidden, _, err := listParts(directory, formatPrefix(stage, partition))
	for _, name := range hidden {
		_ = os.Remove(filepath.Join(directory, name)) // at worst it stays hidden
	}
	return err
}

// publishOpenPart publishes a copy of the part's committed length, since a zombie may still append to the part itself.
func publishOpenPart(directory string, committed part) error {
	if _, err := os.Stat(filepath.Join(directory, committed.Name)); err == nil {
		return nil
	}
	copied := committed
	file, err := createHiddenFile(directory, &copied)
	if err != nil {
		return err
	}
	err = errors.Join(copyCommittedBytes(file, directory, committed), file.Sync(), file.Close())
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), filepath.Join(directory, committed.Name))
}

// createHiddenFile gives p a new hidden name, and creates that file.
func createHiddenFile(directory string, p *part) (*os.File, error) {
	p.HiddenName = "." + p.Name + "." + strings.ToLower(rand.Text()[:8])
	file, err := os.OpenFile(filepath.Join(directory, p.HiddenName), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	syncDirectory(directory)
	return file, err
}

// syncDirectory makes a file's name durable before a checkpoint refers to it. Not every system can sync a directory.
func syncDirectory(directory string) {
	if dir, err := os.Open(directory); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close())
	}
}

// copyCommittedBytes writes the committed length of a hidden part to w.
func copyCommittedBytes(w io.Writer, directory string, committed part) error {
	path := filepath.Join(directory, committed.HiddenName)
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		_, err = io.CopyN(w, file, committed.Size)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: %s must hold %d bytes: %w", ErrMissingPart, path, committed.Size, err)
	}
	return err
}

func newExistingOutputError(directory string) error {
	return fmt.Errorf("the directory %s contains the output of an earlier run; move that output, or write to another directory", directory)
}
