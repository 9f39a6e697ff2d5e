// Package compile measures how long a job takes to compile after an edit, and how much generic code it instantiates.
package compile
